# The API of this package. Each name is imported when it is first used.

from . import importer as importer
from .scores_file import (
    read_csv_header as read_csv_header,
    read_scores as read_scores,
    require_scores_file_name as require_scores_file_name,
    write_scores as write_scores,
)
