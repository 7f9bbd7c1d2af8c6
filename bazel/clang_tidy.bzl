"""Runs clang-tidy on each translation unit, as actions that Bazel caches. See .ci/lint.

The same parse checks two more things. Locks must be held as their annotations say,
and a file may include only the headers of its own target and of its direct deps.
For the second, each of our targets is described to Clang as a module.
"""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(":common_headers.bzl", "clang_flags")

visibility("//...")

_ModulesInfo = provider("Clang module maps.", fields = {
    "maps": "The maps of the target and of all its deps.",
    "name": "The target's own module.",
})

def _included_sources(ctx):
    return getattr(ctx.rule.files, "additional_compiler_inputs", [])

def _modules(target, ctx):
    name = "//{}:{}".format(target.label.package, target.label.name)
    deps = [dep[_ModulesInfo] for dep in getattr(ctx.rule.attr, "deps", []) if _ModulesInfo in dep]
    module_map = ctx.actions.declare_file(target.label.name + ".tidy/module.modulemap")
    to_root = "../" * module_map.path.count("/")
    lines = ['module "%s" {' % name]
    lines += ['  textual header "%s"' % (to_root + header.path) for header in getattr(ctx.rule.files, "hdrs", [])]
    lines += ['  private textual header "%s"' % (to_root + file.path) for file in _included_sources(ctx)]
    lines += ['  use "%s"' % dep.name for dep in deps]
    ctx.actions.write(module_map, "\n".join(lines + ["}\n"]))
    return _ModulesInfo(name = name, maps = depset([module_map], transitive = [dep.maps for dep in deps]))

def _clang_tidy_impl(target, ctx):
    if CcInfo not in target or target.label.workspace_name:
        return []
    context = target[CcInfo].compilation_context
    modules = _modules(target, ctx)

    # The tests of the public API look at which macros their own includes define.
    has_libtorch = target.label.package != "testing/public_api" and any(["libtorch" in folder for folder in context.system_includes.to_list()])
    precompiled = (ctx.attr._with_libtorch if has_libtorch else ctx.attr._without_libtorch)[OutputGroupInfo].for_lint.to_list()
    flags = clang_flags(context) + ["-include-pch", precompiled[0].path, "-fmodule-name=" + modules.name]
    flags += ["-fmodule-map-file=" + file.path for file in modules.maps.to_list()]
    inputs = depset(
        [ctx.file._config] + precompiled + _included_sources(ctx),
        transitive = [context.headers, modules.maps],
    )

    # A library with no sources is checked through its headers.
    sources = [file for file in getattr(ctx.rule.files, "srcs", []) if file.extension == "cc"]
    stamps = []
    for source in sources or getattr(ctx.rule.files, "hdrs", []):
        stamps.append(ctx.actions.declare_file("{}.tidy/{}".format(target.label.name, source.basename)))
        ctx.actions.run_shell(
            inputs = depset([source], transitive = [inputs]),
            outputs = stamps[-1:],
            command = 'stamp=$1; shift; "$@" && touch "$stamp"',
            arguments = [stamps[-1].path, ctx.var["clang_tidy"], "--quiet", "--config-file=" + ctx.file._config.path, source.path, "--", "-xc++"] + flags,
            mnemonic = "ClangTidy",
            progress_message = "Linting " + source.short_path,
        )
    return [modules, OutputGroupInfo(tidy = stamps)]

clang_tidy = aspect(
    implementation = _clang_tidy_impl,
    attr_aspects = ["deps"],
    attrs = {
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
        "_with_libtorch": attr.label(default = "//bazel:headers_with_libtorch"),
        "_without_libtorch": attr.label(default = "//bazel:headers_without_libtorch"),
    },
)
