# The API of this package. Each name is imported when it is first used.

from . import content as content, figures as figures, formats as formats
from .writing import write_new_report as write_new_report, write_report as write_report
