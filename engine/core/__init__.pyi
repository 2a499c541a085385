# The API of this package. Each name is imported when it is first used.

from . import gpu_memory as gpu_memory, hub as hub, machine as machine
from .errors import UserError as UserError, describe_error as describe_error
from .escaping import (
    CONTROL_CHARS as CONTROL_CHARS,
    escape_control_chars as escape_control_chars,
    escape_csv_formula as escape_csv_formula,
    unescape_csv_formula as unescape_csv_formula,
)
from .files import (
    atomic_path as atomic_path,
    mode_for_copy as mode_for_copy,
    next_numbered_folder as next_numbered_folder,
    numbered_folders as numbered_folders,
    open_private as open_private,
    remove_partial_files as remove_partial_files,
    resolve_path as resolve_path,
    state_folder as state_folder,
    utc_now as utc_now,
    write_new_file as write_new_file,
    write_once as write_once,
    write_text as write_text,
)
from .gpu_memory import GpuMemory as GpuMemory, read_gpu_memory as read_gpu_memory
from .hashing import Digest as Digest, digest as digest, file_hash as file_hash, file_stamp as file_stamp
from .ids import MAIN as MAIN, NO_PLACEBO as NO_PLACEBO, TARGET as TARGET, RunId as RunId
from .locks import file_lock as file_lock
from .machine import RECORDED_LIBRARIES as RECORDED_LIBRARIES
from .parsing import (
    decode_utf8 as decode_utf8,
    find_table_header as find_table_header,
    parse_json_documents as parse_json_documents,
)
from .processes import connect_to_parent as connect_to_parent, start_module as start_module
from .progress import (
    ENVIRONMENT_LOST_VARIABLE as ENVIRONMENT_LOST_VARIABLE,
    MAX_GPU_SHARE_TO_WAIT_FOR as MAX_GPU_SHARE_TO_WAIT_FOR,
    NeedsMemoryError as NeedsMemoryError,
    Preempted as Preempted,
    Progress as Progress,
)
from .secrets import (
    is_secret as is_secret,
    line_with_secret as line_with_secret,
    redact_secrets as redact_secrets,
)
from .text import (
    format_coefficient as format_coefficient,
    format_duration as format_duration,
    format_gigabytes as format_gigabytes,
    format_points as format_points,
    format_points_interval as format_points_interval,
    join_names as join_names,
    pluralize as pluralize,
)
