# The API of this package. Each name is imported when it is first used.

from . import estimates as estimates
from .ablation.summary import (
    ABLATION_DESCRIPTION as ABLATION_DESCRIPTION,
    AblationComparison as AblationComparison,
    ablation_findings as ablation_findings,
    parts_of_kind as parts_of_kind,
    strongest_part as strongest_part,
    summarize_ablation as summarize_ablation,
)
from .attention.request import AttentionRequest as AttentionRequest
from .attention.summary import (
    HeadAttention as HeadAttention,
    head_attention as head_attention,
    summarize_attention as summarize_attention,
)
from .components import (
    NON_LAYER_COMPONENTS as NON_LAYER_COMPONENTS,
    Component as Component,
    ComponentKind as ComponentKind,
    Receiver as Receiver,
)
from .conditions.comparison import (
    MOST_OF_THE_GAIN as MOST_OF_THE_GAIN,
    ConditionComparison as ConditionComparison,
)
from .conditions.request import (
    ALL as ALL,
    NONE as NONE,
    ConditionsRequest as ConditionsRequest,
    study_model_memory as study_model_memory,
)
from .conditions.runs import checkpoints_to_compare as checkpoints_to_compare, describe_cost as describe_cost
from .descriptions import NO_GAP_NOTE as NO_GAP_NOTE, InstrumentSummary as InstrumentSummary
from .discovery.description import DISCOVERY_DESCRIPTION as DISCOVERY_DESCRIPTION
from .discovery.request import DiscoveryRequest as DiscoveryRequest, discovery_prompts as discovery_prompts
from .discovery.result import DiscoveryResult as DiscoveryResult
from .discovery.to_hypothesis import (
    circuit_to_hypothesis as circuit_to_hypothesis,
    discovered_heads as discovered_heads,
)
from .effects import Effect as Effect, random_baseline_sentence as random_baseline_sentence
from .estimate_type import Estimate as Estimate, format_percent_estimate as format_percent_estimate
from .job_specs import (
    all_job_keys as all_job_keys,
    analysis_job_key as analysis_job_key,
    analysis_job_kinds as analysis_job_kinds,
    analysis_job_specs as analysis_job_specs,
)
from .mediation.description import (
    MEDIATION_DESCRIPTION as MEDIATION_DESCRIPTION,
    REASONING_MEASURE as REASONING_MEASURE,
)
from .mediation.request import MediationRequest as MediationRequest, mediation_request as mediation_request
from .mediation.result import OWN_SET as OWN_SET, MediationResult as MediationResult
from .mediation.summary import (
    MeasureSummary as MeasureSummary,
    SetSummary as SetSummary,
    disagrees_with_accuracy as disagrees_with_accuracy,
    mediation_accuracy_sentence as mediation_accuracy_sentence,
    mediation_gap_sentence as mediation_gap_sentence,
    mediation_set_sentences as mediation_set_sentences,
    summarize_mediation as summarize_mediation,
)
from .models import (
    AnalysedModel as AnalysedModel,
    Checkpoint as Checkpoint,
    ImpossibleError as ImpossibleError,
    NotReadyError as NotReadyError,
    pin_pretrained_model as pin_pretrained_model,
)
from .patching.change import (
    compare_circuits as compare_circuits,
    has_clear_gaps as has_clear_gaps,
    subtract_maps as subtract_maps,
)
from .patching.description import PATCH_METHODS as PATCH_METHODS, PREVIEW_NOTE as PREVIEW_NOTE
from .patching.request import PatchRequest as PatchRequest
from .patching.result import AttributionPreview as AttributionPreview, PatchResult as PatchResult
from .patching.summary import (
    format_largest_heads as format_largest_heads,
    summarize_patching as summarize_patching,
)
from .planning import (
    planned_analyses as planned_analyses,
    reference_placebo as reference_placebo,
    regeneration_request as regeneration_request,
)
from .prompts import (
    PairSource as PairSource,
    PromptPairs as PromptPairs,
    count_heatmap_pairs as count_heatmap_pairs,
    file_prompts as file_prompts,
    patch_plan as patch_plan,
    study_prompts as study_prompts,
    task_prompts as task_prompts,
)
from .registry import (
    INSTRUMENTS as INSTRUMENTS,
    STANDARD_INSTRUMENTS as STANDARD_INSTRUMENTS,
    Instrument as Instrument,
)
from .request import (
    AnalysisRequest as AnalysisRequest,
    standard_request as standard_request,
    summarize_request as summarize_request,
)
from .runtime.analysis import run_analysis as run_analysis
from .runtime.trained_weights import read_trained_weights as read_trained_weights
from .scrubbing.dataset import prompt_annotations as prompt_annotations
from .scrubbing.description import (
    SCRUBBING_DESCRIPTIONS as SCRUBBING_DESCRIPTIONS,
    hypotheses_tried_sentence as hypotheses_tried_sentence,
)
from .scrubbing.history import ScrubHistoryEntry as ScrubHistoryEntry, tried_hypotheses as tried_hypotheses
from .scrubbing.hypothesis import (
    ALL_POSITIONS as ALL_POSITIONS,
    OUTPUT_NODE as OUTPUT_NODE,
    Hypothesis as Hypothesis,
    HypothesisNode as HypothesisNode,
    ScrubMeasure as ScrubMeasure,
)
from .scrubbing.loading import (
    bundled_hypotheses as bundled_hypotheses,
    find_hypothesis as find_hypothesis,
    parse_hypothesis as parse_hypothesis,
)
from .scrubbing.request import ScrubRequest as ScrubRequest, check_hypothesis_fits as check_hypothesis_fits
from .scrubbing.selection import (
    find_node_of_component as find_node_of_component,
    set_node_features as set_node_features,
    toggle_component as toggle_component,
)
from .scrubbing.sentences import scrub_sentences as scrub_sentences
from .scrubbing.summary import ScrubSummary as ScrubSummary, summarize_scrub as summarize_scrub
from .storage import load_result as load_result
from .swapping.request import TokenChoice as TokenChoice
from .swapping.summary import (
    SWAP_DESCRIPTION as SWAP_DESCRIPTION,
    SwapComparison as SwapComparison,
    summarize_swaps as summarize_swaps,
    swap_findings as swap_findings,
    swaps_of as swaps_of,
)
from .token_distances.request import (
    CompletionDistances as CompletionDistances,
    TokenDistanceRequest as TokenDistanceRequest,
)
