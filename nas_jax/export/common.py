"""What every exported file says of itself."""

from nas_jax.model import Model

SIGNATURE = "Exported by nas_jax"


def preprocessing(model: Model) -> str:
    scale = "scaled as the training arrays were"
    if white := model.scale.white:
        scale = f"from 0 to {white:.0f}, and do not standardise it"
    return (
        "Set the image upright, lay any transparency over white, crop its centre to the model's "
        "proportions, and scale it bilinearly with antialiasing. Give it as float32 (batch, "
        f"height, width, channels), {scale}."
    )
