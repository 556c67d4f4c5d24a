#include "stats/call_report.h"

void call_report_free(struct call_report *report)
{
	VEC_FOR (inner, report->inner)
		free(inner->name);
	VEC_FREE(report->inner);
	VEC_FREE(report->arguments);
	string_list_free(&report->stack);
	free(report->label);
	free(report->thread_name);
	free(report->state);
	free(report->wait_channel);
}

void call_reports_free(struct call_reports *reports)
{
	VEC_FOR (report, reports->list)
		call_report_free(report);
	VEC_FREE(reports->list);
	reports->more_count = 0;
}
