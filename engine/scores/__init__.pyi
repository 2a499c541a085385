# The API of this package. Each name is imported when it is first used.

from . import importer as importer
from .scores_file import (
    header_of as header_of,
    read_scores as read_scores,
    require_scores_name as require_scores_name,
    write_scores as write_scores,
)
