# TRANSITION: speecheval.results.names
from speecheval.results.names import short_names as short_names
