"""Describes what Bazel compiles and links, for pip and CMake to do the same."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

visibility("//...")

_BuildInfo = provider("How a library and all its deps in this repository are built.", fields = {
    "files": "Their sources and headers.",
    "flags": "What they add to the flags of whatever includes them.",
    "link_flags": "A list, with no repeats.",
    "units": "What is compiled, as a dict by name.",
    "uses_libtorch": "Whether any of them depends on LibTorch.",
})

def _path(file):
    return file.owner.package + "/" + file.owner.name

def _unique(items):
    return {item: True for item in items}.keys()

def _build_aspect_impl(target, ctx):
    attr, files = ctx.rule.attr, ctx.rule.files
    if target.label.workspace_name != Label("//bazel").workspace_name:
        return [_BuildInfo(files = [], flags = [], link_flags = [], units = {}, uses_libtorch = target.label.name == "libtorch")]
    if ctx.rule.kind == "library_without":
        whole, elsewhere = attr.library[_BuildInfo], attr.without[_BuildInfo]
        return [_BuildInfo(
            files = whole.files,
            flags = whole.flags,
            link_flags = [flag for flag in whole.link_flags if flag not in elsewhere.link_flags],
            units = {name: unit for name, unit in whole.units.items() if name not in elsewhere.units},
            uses_libtorch = whole.uses_libtorch,
        )]
    deps = [dep[_BuildInfo] for dep in attr.deps]
    uses_libtorch = any([dep.uses_libtorch for dep in deps])
    flags = _unique([flag for dep in deps for flag in dep.flags] + ["-D" + name for name in attr.defines] +
                    ["-I{}/{}".format(target.label.package, folder) for folder in attr.includes])

    # A unity library's sources are its further inputs.
    groups = [files.additional_compiler_inputs] if files.additional_compiler_inputs else [[file] for file in files.srcs]
    units = {name: unit for dep in deps for name, unit in dep.units.items()}
    for group in groups:
        name = target.label.package + "/" + (target.label.name if len(group) > 1 else group[0].owner.name)
        units[name] = {"flags": attr.copts + flags, "sources": [_path(file) for file in group], "uses_libtorch": uses_libtorch}
    link_flags = [ctx.expand_location(flag, attr.additional_linker_inputs) for flag in attr.linkopts]
    return [_BuildInfo(
        files = _unique([file for group in groups + [files.hdrs] + [dep.files for dep in deps] for file in group]),
        flags = flags,
        link_flags = _unique(link_flags + [flag for dep in deps for flag in dep.link_flags]),
        units = units,
        uses_libtorch = uses_libtorch,
    )]

_build_aspect = aspect(implementation = _build_aspect_impl, attr_aspects = ["deps", "library", "without"])

def _one_a_line(entries):
    return ",\n".join(['    "{}": {}'.format(name, json.encode(entries[name])) for name in sorted(entries)])

def _source_list_impl(ctx):
    products, units = {}, {}
    for library, name in ctx.attr.products.items():
        build = library[_BuildInfo]
        products[name] = {"link_flags": build.link_flags, "units": sorted(build.units)}
        units |= build.units
    listing = ctx.actions.declare_file(ctx.label.name + ".json")
    ctx.actions.write(listing, '{\n  "products": {\n%s\n  },\n  "units": {\n%s\n  }\n}\n' % (_one_a_line(products), _one_a_line(units)))
    return [DefaultInfo(files = depset([listing]))]

source_list = rule(
    implementation = _source_list_impl,
    doc = "Writes NAME.json, with each product's translation units and flags.",
    attrs = {"products": attr.label_keyed_string_dict(aspects = [_build_aspect])},
)

def _cmake_sources_impl(ctx):
    layout = {"include/accel/" + _path(file): file for file in ctx.attr.library[_BuildInfo].files}

    # Apart from accel's own headers, so that a project's own Abseil can take their place.
    for file in ctx.attr.abseil[CcInfo].compilation_context.headers.to_list():
        layout["share/abseil/absl/" + file.path.rpartition("/absl/")[2]] = file
    outputs = []
    for path, file in layout.items():
        outputs.append(ctx.actions.declare_file(ctx.label.name + "/" + path))
        ctx.actions.symlink(output = outputs[-1], target_file = file)
    return [DefaultInfo(files = depset(outputs))]

cmake_sources = rule(
    implementation = _cmake_sources_impl,
    doc = "Lays out a library's sources as the CMake package has them.",
    attrs = {
        "abseil": attr.label(providers = [CcInfo]),
        "library": attr.label(aspects = [_build_aspect]),
    },
)
