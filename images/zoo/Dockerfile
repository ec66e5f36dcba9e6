# The programs that the fork tests run, and the clients that the download proxy is tested with.
FROM base
ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update && apt-get install --yes --no-install-recommends \
        cargo golang-go libc6-dev nodejs openjdk-17-jdk-headless postgresql python3-pytest \
        redis-server tmux vim-tiny \
        junit4 libmaven-compiler-plugin-java libmaven-resources-plugin-java libsurefire-java maven \
        wget \
    && apt-get clean
