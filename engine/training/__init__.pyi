# The API of this package. Each name is imported when it is first used.

from .importing import import_run as import_run
from .loop import train_together as train_together
from .order import prompt_order as prompt_order
from .resume import write_resume_state as write_resume_state
from .reward_check import UselessRewardError as UselessRewardError
from .reward_function import RewardFunction as RewardFunction
from .run import train_runs as train_runs
from .setup import TrainingSetup as TrainingSetup
from .trainer import SharedPromptTrainer as SharedPromptTrainer
