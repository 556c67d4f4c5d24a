/* The names of this machine's system calls and errors, as the headers of the build have them. */
#pragma once

/* These give NULL for a number that has none. */
const char *system_call_name(int number);
const char *errno_name(int number);
