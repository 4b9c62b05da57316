//! Compiled code, checked against what the host offers and linked once.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use wasmtime::component::Component;
use wasmtime::{Engine, ExternType, InstancePre, Module, ResourcesRequired};
use wasmtime_wasi::p2::bindings::CommandPre;

use super::artifact::Artifact;
use crate::capability::bindings::EverythingPre;
use crate::capability::{self, OFFERED, Sandbox};
use crate::supervisor::DEFAULT_WATCHDOG;

const HANDLER_EXPORT: &str = "wasm-iterate:plugin/iterate@0.1.";
const COMMAND_EXPORT: &str = "wasi:cli/run@0.2.";

pub enum Program {
    Handler(EverythingPre<Sandbox>),
    Command(CommandPre<Sandbox>),
    Module(InstancePre<Sandbox>),
}

enum Compiled<'a> {
    Component(&'a Component),
    Module(&'a Module),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A component that exports `iterate`.
    Handler,
    /// A WASI 0.2 command.
    Command,
    /// A WASI preview 1 module.
    Module,
}

impl Kind {
    /// A plain command cannot touch a watchdog, so it has none unless a setting says so.
    pub fn default_watchdog(self) -> Duration {
        if self == Self::Handler { DEFAULT_WATCHDOG } else { Duration::ZERO }
    }
}

impl Program {
    pub fn link(engine: &Engine, artifact: &Artifact, is_component: bool) -> anyhow::Result<Self> {
        if is_component {
            Self::link_component(engine, &artifact.component(engine)?)
        } else {
            Self::link_module(engine, &artifact.module(engine)?)
        }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Handler(_) => Kind::Handler,
            Self::Command(_) => Kind::Command,
            Self::Module(_) => Kind::Module,
        }
    }

    pub fn engine(&self) -> &Engine {
        match self {
            Self::Handler(pre) => pre.engine(),
            Self::Command(pre) => pre.engine(),
            Self::Module(pre) => pre.module().engine(),
        }
    }

    pub fn imports(&self) -> Vec<String> {
        let mut imports: Vec<String> = match self.compiled() {
            Compiled::Component(component) => {
                component.component_type().imports(self.engine()).map(|(name, _)| name.to_owned()).collect()
            }
            Compiled::Module(module) => module.imports().map(|import| import.module().to_owned()).collect(),
        };
        imports.sort();
        imports.dedup();
        imports
    }

    pub fn exports(&self) -> Vec<String> {
        match self.compiled() {
            Compiled::Component(component) => component_exports(component),
            Compiled::Module(module) => module_exports(module),
        }
    }

    pub fn needs(&self) -> Option<ResourcesRequired> {
        match self.compiled() {
            Compiled::Component(component) => component.resources_required(),
            Compiled::Module(module) => Some(module.resources_required()),
        }
    }

    fn compiled(&self) -> Compiled<'_> {
        match self {
            Self::Handler(pre) => Compiled::Component(pre.instance_pre().component()),
            Self::Command(pre) => Compiled::Component(pre.instance_pre().component()),
            Self::Module(pre) => Compiled::Module(pre.module()),
        }
    }

    fn link_component(engine: &Engine, component: &Component) -> anyhow::Result<Self> {
        let exports = component_exports(component);
        let exports_any = |prefix| exports.iter().any(|name| name.starts_with(prefix));
        if !exports_any(HANDLER_EXPORT) && !exports_any(COMMAND_EXPORT) {
            return Err(wrong_world(&exports));
        }
        let mut linker = wasmtime::component::Linker::new(engine);
        capability::link(&mut linker)?;
        let linked = linker.instantiate_pre(component).map_err(|error| unknown_import(&error, OFFERED))?;
        let program = if exports_any(HANDLER_EXPORT) {
            EverythingPre::new(linked).map(Self::Handler)
        } else {
            CommandPre::new(linked).map(Self::Command)
        };
        program
            .map_err(anyhow::Error::from)
            .context("its export does not match the host's WIT; rebuild it against wit/plugin.wit")
    }

    fn link_module(engine: &Engine, module: &Module) -> anyhow::Result<Self> {
        match module.get_export("_start") {
            Some(ExternType::Func(start)) if start.params().len() + start.results().len() == 0 => {}
            _ if module.exports().any(|export| export.name().starts_with(HANDLER_EXPORT)) => {
                bail!("it is a core module, and a handler must be a component; build it with --target wasm32-wasip2")
            }
            _ => return Err(wrong_world(&module_exports(module))),
        }
        let mut linker = wasmtime::Linker::new(engine);
        capability::link_preview1(&mut linker)?;
        linker
            .instantiate_pre(module)
            .map(Self::Module)
            .map_err(|error| unknown_import(&error, "wasi_snapshot_preview1 to modules"))
    }
}

fn component_exports(component: &Component) -> Vec<String> {
    component.component_type().exports(component.engine()).map(|(name, _)| name.to_owned()).collect()
}

fn module_exports(module: &Module) -> Vec<String> {
    module.exports().map(|export| export.name().to_owned()).collect()
}

fn wrong_world(exports: &[String]) -> anyhow::Error {
    let found = if exports.is_empty() { "nothing".into() } else { exports[..exports.len().min(10)].join(", ") };
    anyhow!(
        "it exports {found}, and a plugin must export {HANDLER_EXPORT}0, or be a WASI command ({COMMAND_EXPORT}x, or \
         _start in a module); `wasm-iterate new NAME` makes a project that does"
    )
}

fn unknown_import(error: &wasmtime::Error, offered: &str) -> anyhow::Error {
    anyhow!(
        "it needs an import that this host lacks: {error:#}. The host offers {offered}; rebuild the plugin without \
         that import, or upgrade the host"
    )
}
