# The API of this package. Each name is imported when it is first used.

from . import backends as backends, reading as reading
from .arms import REWARD_KINDS as REWARD_KINDS, Reward as Reward, StepRewards as StepRewards
from .code import (
    Sources as Sources,
    acts_alike as acts_alike,
    entry_in as entry_in,
    read_sources as read_sources,
)
from .data import VERLS_ANSWER as VERLS_ANSWER, answer_field as answer_field
from .document import (
    MOST_CHARACTERS as MOST_CHARACTERS,
    Problem as Problem,
    ProtocolError as ProtocolError,
    read_document as read_document,
)
from .guide import Guide as Guide, guide_at as guide_at
from .modules import Edits as Edits, ModuleStore as ModuleStore
from .pinning import (
    Frozen as Frozen,
    Proposal as Proposal,
    draw_items as draw_items,
    items_hash as items_hash,
    propose as propose,
    sketch as sketch,
)
from .reading import bundled as bundled, bundled_names as bundled_names, starting_text as starting_text
from .schema import (
    GRADER as GRADER,
    Decoding as Decoding,
    Lora as Lora,
    MediatePlan as MediatePlan,
    OutcomeSettings as OutcomeSettings,
    PatchMethod as PatchMethod,
    PatchPlan as PatchPlan,
    Protocol as Protocol,
    RewardSettings as RewardSettings,
    Training as Training,
)
from .task import (
    GRADERS as GRADERS,
    Task as Task,
    file_of as file_of,
    is_function as is_function,
    source_of as source_of,
)
from .template import has_field as has_field, path_to as path_to, value_of as value_of
from .versions import (
    STUDY_FORMAT as STUDY_FORMAT,
    Pinned as Pinned,
    Version as Version,
    changes as changes,
    could_be_swayed as could_be_swayed,
    only_fit_memory as only_fit_memory,
)
