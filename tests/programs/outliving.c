/* Says "ready PID", and is busy until there is a file named "go". Then it works a little more. */
#include "spin.h"

KEEP void last_work(void)
{
	BURN(0.1);
}

int main(void)
{
	spin(0.1);
	printf("ready %d\n", getpid());
	fclose(stdout);
	fclose(stderr);
	while (access("go", F_OK) && cpu_seconds() < 120)
		spin(0.01);
	last_work();
	return 0;
}
