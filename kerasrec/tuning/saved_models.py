"""Opens the model that `kerasrec profile` is to time."""

from typing import Any

from kerasrec.core.errors import OptionError


def load_model(path: str) -> Any:
    """Loads a .keras file in Keras's safe mode. The older formats can run code."""
    if not path.endswith(".keras"):
        raise OptionError(f"{path} is not a .keras file. Write one with model.save('model.keras').")
    import keras

    try:
        return keras.saving.load_model(path, safe_mode=True)
    except Exception as error:
        # Keras refuses a bad file with all kinds of exception.
        raise OptionError(
            f"{path} cannot be loaded: {str(error)[:500]} For a model with layers of your own, "
            "call kerasrec.profile(source, model) in Python."
        ) from error
