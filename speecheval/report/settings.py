# TRANSITION: speecheval.results.settings
from speecheval.results.settings import varying as varying
