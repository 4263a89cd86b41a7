//! The flags that say which cluster to use, and how.

use std::{path::PathBuf, time::Duration};

use clap::Args;

use super::values::{Given, namespace_name, or_empty, seconds};

#[derive(Args, Clone)]
pub(crate) struct Target {
    /// The kubeconfig file to use
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The kubeconfig cluster to use
    #[arg(long, global = true)]
    pub cluster: Option<String>,
    /// The kubeconfig user to use
    #[arg(long, global = true)]
    pub user: Option<String>,
    /// The address of the Kubernetes API server
    #[arg(short, long, global = true, value_name = "URL")]
    pub server: Option<String>,
    /// The file of the authority that signs the API server's certificate
    #[arg(long, global = true, value_name = "FILE")]
    pub certificate_authority: Option<String>,
    /// The bearer token to authenticate with
    #[arg(long, global = true)]
    pub token: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    pub impersonate: Option<String>,
    /// A group to impersonate. May be repeated
    #[arg(long = "as-group", global = true, value_name = "GROUP")]
    pub impersonate_groups: Vec<String>,
    /// How long to wait for each answer; 0 is for ever
    #[arg(long, global = true, default_value = "0", value_name = "DURATION", value_parser = seconds)]
    pub request_timeout: Duration,
    /// From level 6, list each request on standard error
    #[arg(short = 'v', long = "v", global = true, default_value = "0", value_name = "LEVEL")]
    pub verbosity: u8,
    /// The deployment's namespace: where objects with no namespace go, or an OLM bundle's operator [default: the one
    /// that it was applied with]
    #[arg(short, long, global = true, value_parser = namespace_name)]
    pub namespace: Option<String>,
    /// The group that serves the kinds [default: found through discovery]
    #[arg(long, global = true, value_name = "GROUP")]
    pub api_group: Option<String>,
    /// Where packed Secrets live [default: the namespace of --service-account, or else objectset-data]
    #[arg(long, global = true, value_name = "NAMESPACE", value_parser = or_empty(namespace_name))]
    pub secret_namespace: Option<Given<String>>,
}
