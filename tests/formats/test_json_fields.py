"""The field names of all stored and printed JSON, which a rename in the code must never change.

After adding a field, record it with: python tests/formats/test_json_fields.py
"""

import json
from pathlib import Path
from typing import get_args

from pydantic import BaseModel

from shamrun.app.cli.json_models import check, circuits, commands, verdict
from shamrun.app.cli.json_models.base import JsonModel
from shamrun.engine.circuits.mediation.request import MediationItem
from shamrun.engine.circuits.patching.result import AttributionPreview
from shamrun.engine.circuits.prompts import PromptPairs
from shamrun.engine.circuits.registry import INSTRUMENTS
from shamrun.engine.circuits.scrubbing.history import ScrubHistoryEntry
from shamrun.engine.protocol.versions import ProtocolVersion
from shamrun.engine.scores.importer import _Origins
from shamrun.engine.study.keyless import KeylessScores
from shamrun.engine.study.records import EvalRecord, RunRecord
from shamrun.engine.study.runs import StepLog
from shamrun.engine.tasks.items import Item
from shamrun.engine.verdict.exported import ExportedStudy

RECORD = Path(__file__).with_name("json_fields.json")
STORED = {
    "version.json": ProtocolVersion,
    "items": Item,
    "run.json": RunRecord,
    "log.jsonl": StepLog,
    "eval.json": EvalRecord,
    "other-keys.json": KeylessScores,
    "scrubs.jsonl": ScrubHistoryEntry,
    "circuit preview": AttributionPreview,
    "hashed pairs": PromptPairs,
    "hashed mediation item": MediationItem,
    "exported study": ExportedStudy,
    "import origins": _Origins,
} | {f"{name} result": instrument.request_type().result_type for name, instrument in INSTRUMENTS.items()}
PRINTED = {
    name: model
    for module in (check, circuits, commands, verdict)
    for name, model in vars(module).items()
    if isinstance(model, type) and model.__base__ is JsonModel
}


def field_names(annotation):
    """The dotted names of all fields inside a type. A nested model that has its own entry is not followed."""
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return [
            name
            for inner in get_args(annotation)
            if inner not in PRINTED.values()
            for name in field_names(inner)
        ]
    names = []
    for name, field in annotation.model_fields.items():
        written = field.serialization_alias or name
        inner = [] if field.annotation in PRINTED.values() else field_names(field.annotation)
        names += [written, *(f"{written}.{inner_name}" for inner_name in inner)]
    return names


def current_fields():
    return {name: " ".join(field_names(model)) for name, model in (STORED | PRINTED).items()}


def test_every_recorded_field_is_still_written():
    current = current_fields()
    lost = {
        name: set(fields.split()) - set(current[name].split())
        for name, fields in json.loads(RECORD.read_text()).items()
    }
    assert {name: fields for name, fields in lost.items() if fields} == {}


if __name__ == "__main__":
    RECORD.write_text(json.dumps(current_fields(), indent=1) + "\n")
