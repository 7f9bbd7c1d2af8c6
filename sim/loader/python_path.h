#pragma once

namespace accel::internal {

// Gives sys.path the folders that simulate put on PYTHONPATH, which `python -I`
// ignores and a program may drop. Call it while Python is importing a module.
void AddHookToPythonPath();

}  // namespace accel::internal
