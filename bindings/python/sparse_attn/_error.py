_STATUS_NAMES = {
    1: "invalid_program",
    2: "invalid_argument",
    3: "unsupported",
    4: "unavailable",
    5: "compile_failed",
    6: "device_failed",
    7: "out_of_memory",
    9: "cache_miss",
}


class Error(Exception):
    """Any refusal or failure. `status` names its kind, as in the C API: "invalid_argument", ..."""

    __module__ = "sparse_attn"

    # The arguments are the message and the status. With an __init__, torch.compile would lose them.

    @property
    def status(self) -> str:
        return str(self.args[1]) if len(self.args) > 1 else "invalid_argument"

    def __str__(self) -> str:
        return str(self.args[0]) if self.args else ""


def from_status(message: str, status: int) -> Error:
    return Error(message, _STATUS_NAMES.get(status, "internal"))
