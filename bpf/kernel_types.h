/* The few kernel fields that the programs read. CO-RE finds their offsets at load time. */
#pragma once

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ns_common {
	unsigned int inum;
};

struct pid_namespace {
	struct ns_common ns;
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

typedef struct {
	int counter;
} atomic_t;

struct signal_struct {
	atomic_t live;
	unsigned int flags;
	int group_exit_code;
	struct task_struct *group_exec_task;
};

enum { SIGNAL_GROUP_EXIT = 4 };

struct qstr {
	const unsigned char *name;
};

struct dentry {
	struct qstr d_name;
};

struct path {
	struct dentry *dentry;
};

struct file {
	struct path f_path;
	struct inode *f_inode;
};

struct vm_area_struct {
	unsigned long vm_start;
	unsigned long vm_end;
	struct file *vm_file;
};

struct mm_struct {
	unsigned long start_code;
	struct file *exe_file;
};

struct linux_binprm {
	const char *filename;
};

struct bpf_iter__task_vma {
	struct vm_area_struct *vma;
};

struct sched_info {
	unsigned long long run_delay;
};

struct task_struct {
	struct sched_info sched_info;
	int pid;
	int tgid;
	struct mm_struct *mm;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct signal_struct *signal;
};

#pragma clang attribute pop
