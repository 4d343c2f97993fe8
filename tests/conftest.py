import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Tests run a process to a core, so BLAS threads would only wait for each other.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
