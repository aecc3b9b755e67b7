"""Has the tests show a controller the operator's token."""

from functools import partial

from harness import Cluster, succeed


def token_of(key):
    return succeed("token", NETFOLD_KEY_FILE=key).strip()


class ClusterWithTokens(Cluster):
    def controller(self, *flags, **more):
        controller = super().controller(*flags, **more)
        if key := more.get("NETFOLD_KEY_FILE", self.key):
            controller.get = partial(controller.get, Authorization=f"Bearer {token_of(key)}")
        return controller
