"""Shows another package's files as a folder among this one's outputs."""

visibility("//...")

def _folder_impl(ctx):
    links = []
    for file in ctx.files.srcs:
        links.append(ctx.actions.declare_file(ctx.label.name + "/" + file.owner.name))
        ctx.actions.symlink(output = links[-1], target_file = file)
    return [DefaultInfo(files = depset(links), runfiles = ctx.runfiles(links))]

folder = rule(implementation = _folder_impl, attrs = {"srcs": attr.label_list(allow_files = True)})
