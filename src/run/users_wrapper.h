/* The wrapper of rustc that the user has chosen, which ours runs in turn. Both give a new string.
 */
#pragma once

/* From RUSTC_WRAPPER. NULL if that is not set, and "" for none. */
char *wrapper_of_environment(void);
/* From what `cargo config get --show-origin` prints, or "". It changes `line`. */
char *wrapper_of_setting(char *line);
