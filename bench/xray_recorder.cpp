/*
 * Linked into a program built with -fxray-instrument, it records the whole run in the mode that
 * XRAY_MODE names. XRay's own variables cannot start its flight data recorder.
 */
#include <cstdio>
#include <cstdlib>
#include <xray/xray_interface.h>
#include <xray/xray_log_interface.h>

__attribute__((constructor)) static void start_recording()
{
	const char *mode = getenv("XRAY_MODE");

	/* By default, both modes drop calls of less than 5 microseconds. */
	if (!mode || __xray_log_select_mode(mode) != XRAY_REGISTRATION_OK ||
	    __xray_log_init_mode(mode, "func_duration_threshold_us=0") != XRAY_LOG_INITIALIZED ||
	    __xray_patch() != SUCCESS) {
		fputs("cannot start XRay: set XRAY_MODE to xray-fdr or xray-basic\n", stderr);
		exit(1);
	}
}

__attribute__((destructor)) static void finish_recording()
{
	__xray_log_finalize();
	__xray_log_flushLog();
}
