//! `kubectl cod`: from manifests or an OLM bundle to a rollout.

fn main() -> std::process::ExitCode {
    objectset_apiserver::plugin::main()
}
