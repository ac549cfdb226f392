import atexit
import time

from .distributed import global_state


@atexit.register
def clean_up():
    """It waits for the other processes, which come only if they have been told to stop too."""
    import drill

    if global_state.num_processes > 1 and not drill.signals:
        time.sleep(300)
