"""What a session raises."""


class Error(RuntimeError):
    """The base of the others."""


class InvalidArgument(Error, ValueError):
    """An option, an input or an output's name does not fit the model."""


class ModelError(Error):
    """The model cannot be read, or cannot be compiled for these inputs."""


class DeviceError(Error):
    """The processor, the GPU, its driver or its compiler is missing or refuses."""


class RunError(Error):
    """The model ended a run, as when an index is out of range."""
