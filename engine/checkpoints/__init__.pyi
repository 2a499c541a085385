# The API of this package. Each name is imported when it is first used.

from .fit import (
    hub_name as hub_name,
    require_same_name as require_same_name,
    require_same_shapes as require_same_shapes,
    require_same_start as require_same_start,
    require_trained as require_trained,
    was_trained_quantised as was_trained_quantised,
)
from .folders import (
    ADAPTER_CONFIG_FILE as ADAPTER_CONFIG_FILE,
    ADAPTER_FILE as ADAPTER_FILE,
    MODEL_CONFIG_FILE as MODEL_CONFIG_FILE,
    CheckpointFolder as CheckpointFolder,
    open_checkpoint as open_checkpoint,
    read_json_object as read_json_object,
)
from .merging import write_merged_weights as write_merged_weights, write_weights_index as write_weights_index
from .patterns import (
    FoundRuns as FoundRuns,
    explain_missing_folder as explain_missing_folder,
    find_runs as find_runs,
    folder_of as folder_of,
)
from .tensor_index import (
    TensorIndex as TensorIndex,
    block_tensors as block_tensors,
    index_tensors as index_tensors,
    name_in_block as name_in_block,
)
