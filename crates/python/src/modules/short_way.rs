//! The context behind `module(x, mask=m)`.

use std::{
    sync::{
        Mutex, OnceLock, PoisonError, TryLockError,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use hotshoe::{Context, Error, ErrorKind, Instance, Module, Policy, Result, Settings};

use crate::interrupt;

/// Where a module runs when it is called: the context that it was looked up in, or one of its own, made on first use.
#[derive(Default)]
pub struct ShortWay {
    context: OnceLock<Context>,
    /// Whether the context is the user's, and so not ours to close.
    is_borrowed: bool,
    making: Mutex<()>,
    is_closed: AtomicBool,
}

impl ShortWay {
    pub fn within(context: &Context) -> Self {
        Self { context: context.clone().into(), is_borrowed: true, ..Self::default() }
    }

    pub fn check_open(&self, module: &Module) -> Result<()> {
        match self.is_closed.load(SeqCst) {
            true => Err(Error::new(ErrorKind::Aborted, format!("the module {:?} is closed", module.name()))),
            false => Ok(()),
        }
    }

    /// The context, with `module` registered. Call it without the GIL. After a failure the next call tries again.
    pub fn context(&self, module: &Module) -> Result<&Context> {
        loop {
            self.check_open(module)?;
            if let Some(context) = self.context.get() {
                return Ok(context);
            }
            // A plain `lock` would not answer Ctrl-C while another thread compiles.
            match self.making.try_lock() {
                Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(1)),
                _making if self.context.get().is_none() => self.make(module)?,
                _ => {}
            }
            interrupt::check()?;
        }
    }

    fn make(&self, module: &Module) -> Result<()> {
        let instance = Instance::new(None, &Settings::default())?;
        let context = Context::new(&instance, &Policy::default())?;
        let carry_on = |_: hotshoe::Progress| self.check_open(module).and_then(|()| interrupt::check());
        context.register_modules_with_progress(std::slice::from_ref(module), &carry_on)?;
        self.context.get_or_init(|| context);
        Ok(())
    }

    /// Call it without the GIL.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
        let _making = self.making.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(context) = self.context.get().filter(|_| !self.is_borrowed) {
            context.close();
        }
    }
}
