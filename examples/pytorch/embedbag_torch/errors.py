"""Each error is of the type that Python would raise, and of the type that PyTorch's operators do."""


class BadId(IndexError, RuntimeError):
    pass


class BadType(TypeError, RuntimeError):
    pass


class BadValue(ValueError, RuntimeError):
    pass


def needs_ordinary_loop(reason: str) -> BadValue:
    return BadValue(
        f"optimizer= cannot take the right step, since {reason}. Leave it out, and use the ordinary loop: "
        "optimizer = embedbag_torch.Adagrad(model.parameters()), then backward(), step() and zero_grad()"
    )
