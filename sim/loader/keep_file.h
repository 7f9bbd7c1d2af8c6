// With values off, what a program saves is full of placeholders. So a file from
// before the run is kept aside before it is changed, and simulate puts it
// back. See kKeptFolderVariable.
#pragma once

namespace accel::internal {

// Paths are as openat takes them. Each returns false, and sets errno, if the
// file could not be kept. The change must then not be made.

bool KeepBeforeOpening(int folder, const char* path, int flags);
// The open file is about to be resized.
bool KeepBeforeResizing(int file);
// The name is about to be removed, moved or given to another file.
bool KeepBeforeUnlinking(int folder, const char* path);

// Something has just been moved there, and so is not from before the run.
void NoteMovedTo(int folder, const char* path);

}  // namespace accel::internal
