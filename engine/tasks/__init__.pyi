# The API of this package. Each name is imported when it is first used.

from .annotated_prompts import (
    FAMILIES as FAMILIES,
    PAIR_TASKS as PAIR_TASKS,
    AnnotatedPrompt as AnnotatedPrompt,
    Features as Features,
    PairTask as PairTask,
)
from .builtin import Builtin as Builtin, Split as Split, default_size as default_size, generate as generate
from .csv_files import WrittenList as WrittenList, WrittenNumber as WrittenNumber
from .datafiles import (
    data_hash as data_hash,
    is_table as is_table,
    may_have_splits as may_have_splits,
    read_rows as read_rows,
)
from .dataset_rows import Row as Row, require_size as require_size
from .graders import (
    GRADER_HASH as GRADER_HASH,
    PARSED as PARSED,
    Grade as Grade,
    can_hang as can_hang,
    grade as grade,
    grade_item as grade_item,
    reasoning_and_answer as reasoning_and_answer,
    thinking as thinking,
)
from .graders.comparing import MATHS_TIMEOUT_SECONDS as MATHS_TIMEOUT_SECONDS
from .graders.marks import last_match as last_match
from .graders.numbers import find_numbers as find_numbers, parse_number as parse_number
from .graders.option_mentions import LETTERS as LETTERS
from .graders.references import is_prose as is_prose, reference_for as reference_for
from .items import (
    BuiltinGrader as BuiltinGrader,
    Item as Item,
    Message as Message,
    from_jsonl as from_jsonl,
    plain as plain,
    to_jsonl as to_jsonl,
)
from .other_keys import Donors as Donors, key_by_position as key_by_position, key_by_text as key_by_text
from .overlap import also_in as also_in, near_duplicates as near_duplicates
from .pair_tasks import draw_pairs as draw_pairs
from .pairs import MOST_PAIRS as MOST_PAIRS, Pair as Pair, Prompt as Prompt, read_pairs as read_pairs
from .templates import Templates as Templates, find_templates as find_templates
