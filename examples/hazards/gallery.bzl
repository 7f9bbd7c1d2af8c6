"""Joins whole programs into one source file, so that LibTorch's headers are parsed once."""

_TEMPLATE = """\
#include "accel/examples/hazards/gallery.h"

#include "accel/examples/hazards/example.h"

// NOLINTBEGIN(bugprone-suspicious-include,misc-definitions-in-headers)
{programs}
// NOLINTEND(bugprone-suspicious-include,misc-definitions-in-headers)

const std::map<std::string_view, int (*)(int, char**)>& gallery::Programs() {{
  static const std::map<std::string_view, int (*)(int, char**)> programs = {{{entries}}};
  return programs;
}}
"""

def _gallery_source_impl(ctx):
    paths = {file.basename.removesuffix(".cc"): file.path for file in ctx.files.programs}
    source = ctx.actions.declare_file(ctx.label.name + ".cc")
    ctx.actions.write(source, _TEMPLATE.format(
        # Inside a namespace, main is an ordinary function.
        programs = "\n".join(['namespace %s {\n#include "%s"\n}' % item for item in paths.items()]),
        entries = ", ".join(['{"%s", %s::main}' % (name, name) for name in paths]),
    ))
    return [DefaultInfo(files = depset([source]))]

gallery_source = rule(
    implementation = _gallery_source_impl,
    attrs = {"programs": attr.label_list(allow_files = [".cc"])},
)
