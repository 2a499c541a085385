# The API of this package. Each name is imported when it is first used.

from . import backends as backends, reading as reading
from .amendments import (
    changes as changes,
    could_be_swayed as could_be_swayed,
    only_fit_memory as only_fit_memory,
)
from .arms import REWARD_KINDS as REWARD_KINDS, Reward as Reward, StepRewards as StepRewards
from .circuit_settings import MediatePlan as MediatePlan, PatchMethod as PatchMethod, PatchPlan as PatchPlan
from .code import (
    Sources as Sources,
    acts_alike as acts_alike,
    entry_in as entry_in,
    read_sources as read_sources,
)
from .data import VERLS_ANSWER as VERLS_ANSWER, answer_field as answer_field
from .design_settings import OutcomeSettings as OutcomeSettings
from .document import (
    MOST_CHARACTERS as MOST_CHARACTERS,
    Problem as Problem,
    ProtocolError as ProtocolError,
    read_document as read_document,
)
from .drawing import draw_items as draw_items, items_hash as items_hash
from .field_help import Guide as Guide, guide_at as guide_at
from .model_settings import Decoding as Decoding
from .modules import Edits as Edits, ModuleStore as ModuleStore
from .pinning import Frozen as Frozen, Proposal as Proposal, propose as propose, sketch as sketch
from .reading import bundled as bundled, bundled_names as bundled_names, starting_text as starting_text
from .schema import Protocol as Protocol
from .task import (
    GRADERS as GRADERS,
    Task as Task,
    file_of as file_of,
    is_function as is_function,
    source_of as source_of,
)
from .template import has_field as has_field, path_to as path_to, value_of as value_of
from .training_settings import (
    GRADER as GRADER,
    Lora as Lora,
    RewardSettings as RewardSettings,
    Training as Training,
)
from .versions import STUDY_FORMAT as STUDY_FORMAT, Pinned as Pinned, Version as Version
