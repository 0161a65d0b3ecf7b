/* A child that is forked while another thread lends a stand-in storage must still be able to end its calls. */
#include "detect/metadata.c"

#include <sys/wait.h>
#include <unistd.h>

int main(void) {
  stand_in_count = 1;
  lock(&stand_in_lock);
  if (!fork()) {
    alarm(5);
    fork_run_handlers();
    metadata_end_call(&(Call){.serial = 1});
    _exit(0);
  }
  int status;
  wait(&status);
  return status != 0;
}
