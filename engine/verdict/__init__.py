"""The decision rule: pure functions over arrays, to be read beside docs/decision-rule.md."""
