"""Opens the model that a command is to time, score or ask."""

from typing import Any

from kerasrec.core import files
from kerasrec.core.errors import OptionError


def load_model(
    path: str, in_python: str = "kerasrec.profile(source, model)", compiled: bool = True
) -> Any:
    """Loads a .keras file in Keras's safe mode. The older formats can run code.

    A model that is not `compiled` cannot train, but loads even if its loss is the user's own.
    """
    if not path.endswith(".keras"):
        raise OptionError(f"{path} is not a .keras file. Write one with model.save('model.keras').")
    if files.is_remote(path):
        raise OptionError(f"{path} is no local file. Download the model, and give its path.")
    import keras

    try:
        return keras.saving.load_model(path, compile=compiled, safe_mode=True)
    except Exception as error:
        # Keras refuses a bad file with all kinds of exception.
        raise OptionError(
            f"{path} cannot be loaded: {str(error)[:500]} For a model with layers of your own, "
            f"call {in_python} in Python."
        ) from error
