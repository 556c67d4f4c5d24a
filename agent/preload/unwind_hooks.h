/* Tells a recording at once which calls an exception or longjmp has left. */
#pragma once

#include "agent/preload/imports.h"

import_chooser choose_unwind_hook;
