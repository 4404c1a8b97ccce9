package launch

import (
	"os"
	"strings"

	"github.com/oriel-hpc/oriel/internal/config"
	"github.com/oriel-hpc/oriel/internal/launch/control"
)

func getenv(name string) string { return strings.TrimSpace(os.Getenv(name)) }

func findLauncher(chosen config.Launcher) joiner {
	switch {
	case chosen == config.LauncherNone:
		return joinAlone
	case getenv(control.DoorVariable) != "":
		return joinRun
	case getenv("RANK") != "":
		return joinEnv
	}
	return joinAlone
}
