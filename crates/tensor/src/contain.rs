//! Contains the panics with which some libraries answer bad input.

use std::{
    any::Any,
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    sync::Once,
    thread,
};

thread_local! {
    static IS_CONTAINED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, and gives the message of its panic as an error, with nothing printed.
///
/// The first call wraps the process's panic hook, which goes on to see every other panic.
pub fn without_panic<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    static WRAPPED: Once = Once::new();
    // A thread that is unwinding may not change the hook.
    if !thread::panicking() {
        WRAPPED.call_once(|| {
            let earlier = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                if !IS_CONTAINED.get() {
                    earlier(info);
                }
            }));
        });
    }
    let was_contained = IS_CONTAINED.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CONTAINED.set(was_contained);
    result.map_err(|payload| message(&*payload).into())
}

fn message(payload: &(dyn Any + Send)) -> &str {
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    owned.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no reason given")
}
