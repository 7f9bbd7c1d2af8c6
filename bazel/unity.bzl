"""Compiles several source files as one, so that their headers are parsed once."""

visibility("//...")

# GCC takes an included source for a header, where a private type would be a mistake.
_PREAMBLE = """\
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wsubobject-linkage"
#endif
"""

def _unity_source_impl(ctx):
    source = ctx.actions.declare_file(ctx.label.name + ".cc")

    # Only the root of this repository is on the include path, also when another one builds it.
    paths = [file.owner.package + "/" + file.owner.name for file in ctx.files.srcs]
    ctx.actions.write(source, _PREAMBLE + "".join(['#include "{}"  // NOLINT(bugprone-suspicious-include)\n'.format(path) for path in paths]))
    return [DefaultInfo(files = depset([source]))]

unity_source = rule(
    implementation = _unity_source_impl,
    attrs = {"srcs": attr.label_list(allow_files = [".cc"])},
)
