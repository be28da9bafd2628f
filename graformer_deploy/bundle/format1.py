"""What a bundle of format 1 holds that is no longer served."""

from graformer_deploy.bundle.manifest import Artifact, Manifest

UPGRADE = "upgrade it with `gfdeploy compile OLD_BUNDLE --precision {precision} --out NEW_BUNDLE`"


def why_withdrawn(manifest: Manifest, artifact: Artifact) -> str | None:
    """Why this artifact must not serve, and what to do about it. None if it may."""
    if manifest.format_version > 1:
        return None
    upgrade = UPGRADE.format(precision=manifest.precision)
    if artifact.target == "fused":
        return f"the GPU kernel of a format 1 bundle gives wrong poses; {upgrade}"
    if artifact.precision == "int8":
        return f"the INT8 of a format 1 bundle drifts far past its budget on partly hidden people; {upgrade}"
    return None
