//! Takes a module's weights from the providers of a context.

use std::collections::{HashMap, HashSet};

use hotshoe_params::Provider;
use hotshoe_tensor::{Result, Tensor, bail, ensure};

use crate::{Checkpoint, ParameterSpec, module::ModelModule};

/// The weights that the first of `providers` with the model's scope, or else the first with no scope, or else the
/// model's own providers have for it.
pub(crate) fn supply(
    model: &ModelModule,
    providers: &[Provider],
    checkpoint: Checkpoint,
) -> Result<HashMap<String, Tensor>> {
    let (parameters, scope) = (model.definition.parameters(), model.scope.as_str());
    let [own, common] = [scope, ""].map(|scope| providers.iter().find(|provider| provider.scope() == scope));
    let asked = || own.into_iter().chain(common).chain(&model.providers);
    let used: HashSet<_> = parameters.iter().map(|parameter| &parameter.key).collect();
    let mut own_keys = asked().filter(|provider| provider.scope() == scope).flat_map(Provider::keys);
    if let Some(key) = own_keys.find(|key| !used.contains(key)) {
        bail!(InvalidArgument, "scope {scope:?} has the key {key:?}, but the module has no parameter of that name");
    }
    let mut supplied = HashMap::new();
    for parameter in parameters {
        let key = &parameter.key;
        if let Some(provider) = asked().find(|provider| provider.entry(key).is_ok()) {
            checkpoint()?;
            let place = format_args!("parameter {key:?} in scope {:?}", provider.scope());
            supplied.insert(key.clone(), snapshot(parameter, provider).map_err(|error| error.within(place))?);
        }
    }
    Ok(supplied)
}

/// The parameter as it is now, whatever is written to the provider's memory later.
fn snapshot(ParameterSpec { key, dtype, shape }: &ParameterSpec, provider: &Provider) -> Result<Tensor> {
    let entry = provider.entry(key)?;
    if let (Some(found), Some(found_shape)) = (entry.type_name(), entry.shape()) {
        let fits = entry.dtype() == Some(*dtype) && found_shape == shape;
        ensure!(fits, InvalidArgument, "it is {found}{found_shape:?}, but must be {dtype}{shape:?}");
    }
    let (found, wanted) = (entry.length(), dtype.byte_len(shape)?);
    ensure!(found == wanted, InvalidArgument, "it has {found} bytes, but {dtype}{shape:?} takes {wanted}");

    let loaded = provider.load(key)?;
    let bytes = match loaded.storage() {
        Ok(bytes) if bytes.is_immutable() || entry.splat_pattern().is_some() => bytes,
        Ok(_) => loaded.view()?.to_tensor()?.storage()?,
        Err(_strided) => loaded.contiguous()?.storage()?,
    };
    Tensor::from_storage(*dtype, shape, bytes)
}
