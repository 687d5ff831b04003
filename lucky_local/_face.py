"""Turns an operation into a typed method: plain on a blocking store, awaited on an async one."""

import inspect
from collections.abc import Callable, Coroutine
from functools import update_wrapper
from sqlite3 import Connection
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from lucky_local._core.operation import Write, job_for
from lucky_schema.engine.async_database import AsyncDatabase
from lucky_schema.engine.database import Database
from lucky_schema.engine.jobs import Job

D = TypeVar("D", bound=Database | AsyncDatabase)
P = ParamSpec("P")
T = TypeVar("T")


class Face(Generic[D]):
    """A group of methods on one database."""

    def __init__(self, database: D) -> None:
        self._database: D = database


def without_first_parameter(function: Callable[..., Any]) -> inspect.Signature:
    signature = inspect.signature(function)
    return signature.replace(parameters=list(signature.parameters.values())[1:])


class Method(Generic[P, T]):
    """A subclass says how its function is run on either kind of database."""

    _runner: str

    def __init__(self, function: Callable[..., Any], signature: inspect.Signature) -> None:
        self._function = function
        self.__signature__ = signature
        self.__doc__ = function.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def _job(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Job[T]:
        raise NotImplementedError

    def _callers(self, database: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
        """The method as it is on a blocking database, and on an async one."""
        run, job = getattr(database, self._runner), self._job

        def blocking(*args: Any, **kwargs: Any) -> Any:
            return run(job(args, kwargs))

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            return await run(job(args, kwargs))

        return blocking, awaited

    @overload
    def __get__(self, face: None, owner: type) -> Self: ...
    @overload
    def __get__(self, face: Face[Database], owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(
        self, face: Face[AsyncDatabase], owner: type
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, face: Face[Any] | None, owner: type) -> Any:
        if face is None:
            return self
        blocking, awaited = self._callers(face._database)
        method: Any = blocking if isinstance(face._database, Database) else awaited
        update_wrapper(method, self._function)
        method.__signature__ = self.__signature__
        setattr(face, self._name, method)  # later lookups skip this descriptor
        return method


class read(Method[P, T]):
    _runner = "read"

    def __init__(self, function: Callable[Concatenate[Connection, P], T]) -> None:
        super().__init__(function, without_first_parameter(function))

    def _job(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Job[T]:
        return lambda db: self._function(db, *args, **kwargs)


class write(Method[P, T]):
    _runner = "write"

    def __init__(self, function: Callable[P, Write[T]]) -> None:
        signature = inspect.signature(function)
        result = signature.return_annotation.__args__[-1]
        super().__init__(function, signature.replace(return_annotation=result))

    def _job(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Job[T]:
        return job_for(self._function(*args, **kwargs))
