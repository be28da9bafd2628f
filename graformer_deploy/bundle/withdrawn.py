"""What a bundle of an earlier format holds that is no longer served."""

from msgspec.structs import replace

from graformer_deploy.bundle.manifest import Artifact, Manifest

UPGRADE = "upgrade it with `gfdeploy compile OLD_BUNDLE --precision {precision} --out NEW_BUNDLE`"


def why_withdrawn(manifest: Manifest, artifact: Artifact) -> str | None:
    """Why this artifact must not serve, and what to do about it. None if it may."""
    version, upgrade = manifest.format_version, UPGRADE.format(precision=manifest.precision)
    if version == 1 and artifact.target == "fused":
        return f"the GPU kernel of a format 1 bundle gives wrong poses; {upgrade}"
    if version == 1 and artifact.precision == "int8":
        return f"the INT8 of a format 1 bundle drifts far past its budget on partly hidden people; {upgrade}"
    for_tensorrt = artifact.target == "tensorrt" or artifact.built_for == "TensorRT"  # an engine, or its graph
    if version == 2 and artifact.precision == "int8" and for_tensorrt:
        return f"the INT8 of a format 2 bundle overflows in TensorRT; {upgrade}"
    return None


def why_not_int8(manifest: Manifest, serving: Artifact) -> str | None:
    """Why an INT8 bundle offers this float artifact's backend no INT8: it is withdrawn, or `compile` skipped it."""
    if manifest.precision != "int8" or serving.precision == "int8":
        return None
    return why_withdrawn(manifest, replace(serving, precision="int8")) or manifest.skipped.get(f"{serving.target} int8")
