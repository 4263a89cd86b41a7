//! The flags that name a Helm chart and its values. They mean what they do in Helm.

use std::path::PathBuf;

use clap::Args;

use super::values::release_name;

const HEADING: &str = "Helm chart";

#[derive(Args)]
pub(crate) struct ChartOptions {
    /// A chart to render with the helm in PATH: a folder, an archive, REPO/NAME, a URL or oci://. With it, -f names
    /// values files
    #[arg(long = "chart", id = "chart", value_name = "CHART", conflicts_with = "kustomize", help_heading = HEADING)]
    pub reference: Option<String>,
    /// The chart's version, or a range [default: the latest]
    #[arg(long, requires = "chart", help_heading = HEADING)]
    pub version: Option<String>,
    /// The repository that has the chart
    #[arg(long, value_name = "URL", requires = "chart", help_heading = HEADING)]
    pub repo: Option<String>,
    /// Check the chart's signature
    #[arg(long, requires = "chart", help_heading = HEADING)]
    pub verify: bool,
    /// The public keys for --verify
    #[arg(long, value_name = "FILE", requires = "verify", help_heading = HEADING)]
    pub keyring: Option<PathBuf>,
    /// What the chart sees as .Release.Name [default: the one that it has had, or else the deployment's name]
    #[arg(long, value_name = "NAME", value_parser = release_name, requires = "chart", help_heading = HEADING)]
    pub release_name: Option<String>,
    /// Change values. The other stored ones stay, unless a values file is given
    #[arg(long, value_name = "KEY=VALUE", requires = "chart", help_heading = HEADING)]
    pub set: Vec<String>,
    /// The same, always as strings
    #[arg(long, value_name = "KEY=VALUE", requires = "chart", help_heading = HEADING)]
    pub set_string: Vec<String>,
    /// The same, with the text of files
    #[arg(long, value_name = "KEY=PATH", requires = "chart", help_heading = HEADING)]
    pub set_file: Vec<String>,
    /// The same, with JSON
    #[arg(long, value_name = "KEY=JSON", requires = "chart", help_heading = HEADING)]
    pub set_json: Vec<String>,
    /// The same, with one string in which no character is special
    #[arg(long, value_name = "KEY=TEXT", requires = "chart", help_heading = HEADING)]
    pub set_literal: Vec<String>,
    /// Drop the stored values
    #[arg(long, requires = "chart", help_heading = HEADING)]
    pub reset_values: bool,
}
