# The API of this package. Each name is imported when it is first used.

from . import estimates as estimates
from .components import (
    ENDS as ENDS,
    Component as Component,
    ComponentKind as ComponentKind,
    Receiver as Receiver,
)
from .descriptions import NO_GAP_NOTE as NO_GAP_NOTE, InstrumentSummary as InstrumentSummary
from .discovery.description import DISCOVERY as DISCOVERY
from .discovery.request import DiscoveryRequest as DiscoveryRequest, discovery_prompts as discovery_prompts
from .discovery.result import DiscoveryResult as DiscoveryResult
from .discovery.to_hypothesis import as_hypothesis as as_hypothesis, heads_of as heads_of
from .effects import (
    Effect as Effect,
    random_baseline_sentence as random_baseline_sentence,
    to_estimates as to_estimates,
)
from .estimate_type import Estimate as Estimate
from .job_specs import (
    all_job_keys as all_job_keys,
    analysis_job_key as analysis_job_key,
    analysis_job_kinds as analysis_job_kinds,
    analysis_job_specs as analysis_job_specs,
)
from .mediation.description import MEDIATION as MEDIATION, REASONING_MEASURE as REASONING_MEASURE
from .mediation.request import MediationRequest as MediationRequest, mediation_request as mediation_request
from .mediation.result import MediationResult as MediationResult
from .mediation.summary import (
    MeasureSummary as MeasureSummary,
    gap_sentence as gap_sentence,
    set_sentences as set_sentences,
    summarize_mediation as summarize_mediation,
)
from .models import (
    AnalysedModel as AnalysedModel,
    Checkpoint as Checkpoint,
    DivergedError as DivergedError,
    NotReadyError as NotReadyError,
    pin_pretrained_model as pin_pretrained_model,
)
from .patching.description import PATCH_METHODS as PATCH_METHODS, PREVIEW_NOTE as PREVIEW_NOTE
from .patching.request import PatchRequest as PatchRequest
from .patching.result import AttributionPreview as AttributionPreview, PatchResult as PatchResult
from .patching.summary import largest_heads as largest_heads, summarize_patching as summarize_patching
from .planning import planned_analyses as planned_analyses, reference_placebo as reference_placebo
from .prompts import (
    PromptPairs as PromptPairs,
    file_prompts as file_prompts,
    has_pairs as has_pairs,
    pairs_seen as pairs_seen,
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
from .scrubbing.dataset import ScrubDataset as ScrubDataset
from .scrubbing.description import SCRUBBING as SCRUBBING, tried_sentence as tried_sentence
from .scrubbing.history import ScrubHistoryEntry as ScrubHistoryEntry, tried_hypotheses as tried_hypotheses
from .scrubbing.hypothesis import (
    ANYWHERE as ANYWHERE,
    OUTPUT as OUTPUT,
    Hypothesis as Hypothesis,
    Node as Node,
)
from .scrubbing.loading import (
    bundled_hypotheses as bundled_hypotheses,
    find_hypothesis as find_hypothesis,
    parse_hypothesis as parse_hypothesis,
)
from .scrubbing.request import (
    ScrubRequest as ScrubRequest,
    check_hypothesis_fits as check_hypothesis_fits,
    scrub_request as scrub_request,
)
from .scrubbing.selection import owner as owner, toggled as toggled, with_features as with_features
from .scrubbing.summary import (
    percent as percent,
    scrub_sentences as scrub_sentences,
    summarize_scrub as summarize_scrub,
)
from .storage import load_result as load_result
