#include "stats/call_report.h"

void stack_shares_free(stack_shares *shares)
{
	VEC_FOR (share, *shares) {
		string_list_free(&share->stack);
		string_list_free(&share->own_frames);
		free(share->callee);
	}
	VEC_FREE(*shares);
}

void call_report_free(struct call_report *report)
{
	stack_shares_free(&report->where);
	VEC_FOR (inner, report->inner)
		free(inner->name);
	VEC_FREE(report->inner);
	VEC_FREE(report->arguments);
	VEC_FOR (value, report->values) {
		free(value->name);
		free(value->text);
	}
	VEC_FREE(report->values);
	string_list_free(&report->stack);
	string_list_free(&report->task);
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
	VEC_FOR (contrast, reports->contrasts)
		stack_shares_free(&contrast->shares);
	VEC_FREE(reports->contrasts);
	reports->more_count = 0;
}
