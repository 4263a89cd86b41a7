//! `kubectl cod`: from manifests or an OLM bundle to a rollout.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    objectset_plugin::main(objectset_apiserver::VERSION)
}
