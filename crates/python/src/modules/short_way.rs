//! The context behind `module(x, mask=m)`.

use std::{
    process, slice,
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicU32, Ordering::SeqCst, fence},
    },
    thread,
    time::Duration,
};

use hotshoe::{Context, Error, ErrorKind, Instance, Module, Policy, Progress, Result, Settings};

use crate::{interrupt, model::with_progress};

/// Where a module runs when it is called: the context that it was looked up in, or one of its own, made on first use.
#[derive(Default)]
pub struct ShortWay {
    context: OnceLock<Context>,
    /// What its own context is made with. `None` if the context is the user's.
    settings: Option<Settings>,
    /// The process in which a thread is making the context, or 0. A lock would not answer Ctrl-C or survive a fork.
    maker: AtomicU32,
    is_closed: AtomicBool,
}

impl ShortWay {
    pub fn private(settings: Settings) -> Self {
        Self { settings: Some(settings), ..Self::default() }
    }

    pub fn within(context: &Context) -> Self {
        Self { context: context.clone().into(), ..Self::default() }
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
            if self.maker.swap(process::id(), SeqCst) == process::id() {
                thread::sleep(Duration::from_millis(1));
                interrupt::check()?;
            } else {
                let made = hotshoe_cli::catch_panic(|| self.make(module));
                self.maker.store(0, SeqCst);
                made??;
            }
        }
    }

    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
        self.close_context_if_due();
    }

    fn make(&self, module: &Module) -> Result<()> {
        let (Some(settings), None) = (&self.settings, self.context.get()) else { return Ok(()) };
        let context = Context::new(&Instance::new(None, settings)?, &Policy::default())?;
        with_progress(|show| {
            let carry_on = |progress: Progress| self.check_open(module).and_then(|()| show(progress));
            context.register_modules_with_progress(slice::from_ref(module), &carry_on)
        })?;
        self.context.get_or_init(|| context);
        self.close_context_if_due();
        Ok(())
    }

    /// Of a `close` and a `make` that race, the fence lets at least one see what the other did.
    fn close_context_if_due(&self) {
        fence(SeqCst);
        if let Some(context) = self.context.get().filter(|_| self.settings.is_some() && self.is_closed.load(SeqCst)) {
            context.close();
        }
    }
}
