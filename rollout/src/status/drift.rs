//! The condition `Drifted`.

use objectset_openapi::{progress::NOT_REPAIRED, v1::Condition};

use crate::{
    assess::{Finding, Problem},
    base::listed,
    status::{Conditions, Report},
};

const NAMED_OBJECTS: usize = 10;
const OBJECT_CHARS: usize = 600;

/// What a completed revision says of its objects, if it repairs none. Drift is over only once it `has_compared_all`.
pub fn drifted(report: &Report, has_compared_all: bool, conditions: &Conditions) -> Condition {
    let findings = report.phases.iter().flat_map(|(phase, _)| &phase.findings);
    let drifted =
        Vec::from_iter(findings.filter(|it| [NOT_REPAIRED, Problem::DRIFTED].contains(&it.problem.code)));
    let count = drifted.len();
    let objects = listed(drifted.into_iter().map(Finding::describe), NAMED_OBJECTS, OBJECT_CHARS);
    let earlier = Condition::find(conditions.previous, Condition::DRIFTED).filter(|_| !has_compared_all);
    match (count, earlier) {
        (0, Some(it)) => conditions.make(&it.type_, it.is_true(), &it.reason, &it.message),
        (0, None) => conditions.make(Condition::DRIFTED, false, "NoDrift", "No drift has been found."),
        _ => {
            let message = format!("{count} object(s) differ from their manifests: {objects}.");
            conditions.make(Condition::DRIFTED, true, Problem::DRIFTED, &message)
        }
    }
}
