_STATUS_NAMES = {
    1: "invalid_program",
    2: "invalid_argument",
    3: "unsupported",
    4: "unavailable",
    5: "compile_failed",
    6: "device_failed",
    7: "out_of_memory",
}


class Error(Exception):
    """Any refusal or failure. `status` names its kind, as in the C API: "invalid_argument", ..."""

    __module__ = "sparse_attn"

    def __init__(self, message: str, status: str = "invalid_argument") -> None:
        super().__init__(message)
        self.status = status


def from_status(message: str, status: int) -> Error:
    return Error(message, _STATUS_NAMES.get(status, "internal"))
