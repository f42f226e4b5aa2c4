"""The exceptions that are not bugs."""


class InputError(ValueError):
    """A mistake that the user can mend. The message gives the cause and the remedy."""


class ResumableError(InputError):
    """Once it is mended, the run can go on from the models that were finished."""


class TrainingError(RuntimeError):
    """One model could not be trained. The others go on."""


class TooCostlyError(TrainingError):
    """A model was not trained, because it would not fit the budget."""


class HubUnreachableError(TrainingError):
    """Files were needed from the Hugging Face hub, and it did not deliver them."""


class InexpressibleError(Exception):
    """A model cannot be exported so that it gives the same answers. The message is a clause that says why."""
